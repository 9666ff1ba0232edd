"""The LCL paper's linear detectors on region proposals, with its context rescoring."""
