"""Assembly of encoders, batches and a method, shared by experiments and labelling."""
