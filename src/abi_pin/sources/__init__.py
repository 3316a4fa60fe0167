"""Where candidates come from: archives, indexes and channels."""
