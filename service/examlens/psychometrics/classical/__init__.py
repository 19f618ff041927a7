"""Classical item statistics, spline profiles and DIF."""
