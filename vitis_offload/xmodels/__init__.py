"""Layer graphs to and from xmodels: our own, quantized ones, and those that AMD's compiler made."""
