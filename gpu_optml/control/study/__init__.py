"""The controller of the study that this project grew from."""
