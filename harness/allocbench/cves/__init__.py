"""The cases under cves/: their manifests, their releases, and how each is run."""
