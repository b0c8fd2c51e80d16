"""What is learned from traffic. Given the time, these return waits; they never sleep."""
