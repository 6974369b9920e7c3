"""What every part uses: errors, options, the registry, logs, files, seeds and records."""
