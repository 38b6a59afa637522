# No callbacks besides those of stages.yaml. Add one with +callbacks.NAME._target_=MODULE.CLASS,
# or select a file of your own with callbacks=FILE.
{}
