"""Internal: files behind URLs. This package is imported only once a URL is used."""
