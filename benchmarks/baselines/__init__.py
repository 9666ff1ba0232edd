"""What a user would try before lcl_torch, scored as lcl_torch is."""
