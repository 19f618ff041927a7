"""The functions that `import examlens` offers. They need no server and no database."""
