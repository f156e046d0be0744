"""What ns-eval, ns-render and the viewer need: renders, scores and pictures."""
