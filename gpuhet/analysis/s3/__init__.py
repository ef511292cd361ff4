"""S3 scores: how well one marker's profiles predict another's."""
