"""The daemon: one frame loop for each camera, and the service around them."""
