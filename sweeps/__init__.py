"""Built-in W&B sweep files. They are packaged in the wheel, so that `ltta sweep NAME` finds them."""
