# No experiment tracking.
{}
