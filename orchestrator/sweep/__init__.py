"""One launch: the plan of runs, their queue, the Tuner, the trainable and the display."""
