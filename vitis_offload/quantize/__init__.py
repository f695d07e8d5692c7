"""Power-of-two quantization of layer graphs: ranges, equalization, refitting, and where the error comes from."""
