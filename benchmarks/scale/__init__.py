"""Many ranks, many images, and runs that are killed."""
