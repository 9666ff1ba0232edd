"""The learners that only the LCL paper's pipeline runs, and the public estimators over them."""
