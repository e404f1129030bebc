"""Why a graph broke or was compiled again, and how that is read from Dynamo's own words."""
