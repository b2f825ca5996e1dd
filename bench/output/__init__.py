"""Text for people: the terminal, progress bars, and tables as Markdown, LaTeX and CSV."""
