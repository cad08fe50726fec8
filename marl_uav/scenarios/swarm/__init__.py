"""A head UAV and its members, serving one of many users in each slot."""
