"""Limits on input, set above real use. Past them a file is refused before the work that it would cause."""

MAX_PIXELS = 250_000_000  # the largest phone cameras give 200 million
MAX_ALPHA_PIXELS = 150_000_000  # with transparency: the image and its copy on white take 8 bytes a pixel
MAX_DEEP_PIXELS = 100_000_000  # with more than 8 bits a sample: up to 16 bytes a pixel
MAX_FILE_BYTES = 2_000_000_000  # of a table or a JSON file; COCO's training annotations have 470 MB
MAX_SMALL_FILE_BYTES = 50_000_000  # of one image's XML or YOLO labels, and of a data.yaml
MAX_NESTING = 100  # levels of an XML file; JSON and YAML are held to what Python's parsers take
MAX_CELLS = 500_000_000  # of a table
MAX_CLASSES = 50_000  # the whole of ImageNet has 21,841
