// See gloo/context.h.
