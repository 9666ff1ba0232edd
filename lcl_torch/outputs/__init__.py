"""What a command leaves behind: its folder, files and summary."""
