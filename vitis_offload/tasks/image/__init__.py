"""An image from an image, as in enlarging or denoising."""
