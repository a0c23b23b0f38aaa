"""A semismooth Newton method that needs only each penalty's proximal operator."""
