"""Page elements and charts that several views share."""
