"""Text for people: the terminal, and tables as Markdown, LaTeX and CSV."""
