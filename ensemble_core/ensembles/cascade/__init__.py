"""The attentional cascade (Viola and Jones 2001): boosted stages, each of which may say no."""
