# Nothing beyond metrics.csv, which is always written.
{}
