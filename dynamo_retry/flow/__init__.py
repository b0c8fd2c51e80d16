"""What is learned from traffic, and who has to wait because of it. `door.py` is the only way in."""
