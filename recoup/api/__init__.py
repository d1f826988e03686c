"""The classes and functions that `import recoup` exports."""
