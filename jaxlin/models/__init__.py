"""What is fitted. Each model says which problem it poses and which solver suits it."""
