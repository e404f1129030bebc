"""Finding Dynamo's graph breaks and recompiles, and saying where and why each happened."""
