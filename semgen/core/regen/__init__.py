"""ReGen: parallel decoding of masked codes, with a diversity control."""
