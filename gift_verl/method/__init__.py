"""The maths of GIFT. Needs torch alone."""
