"""What the sensor and the launch do on a worker."""
