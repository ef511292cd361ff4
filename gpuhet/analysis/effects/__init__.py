"""What each treatment changed: effects against controls, and dose response."""
