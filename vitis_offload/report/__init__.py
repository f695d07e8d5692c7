"""What `inspect` says about a model, a bundle or an xmodel: as data, as text, and as a page."""
