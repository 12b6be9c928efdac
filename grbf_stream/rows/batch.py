"""What travels with a batch of rows: each row's mode and label on the way in, and its scores on the way out."""

LEARN = 0  # score the row, then learn it
FROZEN = 1  # score it and alert on it, but learn nothing
ASK = 2  # score it, and change nothing

UNLABELLED = -1

# The density fills only the first four columns, and the monitor all.
LOG_LIKELIHOOD = 0
NOVELTY = 1
MOVING = 2  # the moving average of the log-likelihood
THRESHOLD = 3  # for the moving average
LEVEL = 4  # the strongest sign of a fault: 0 is typical, and above 1 an alert opens
PROGRESS = 5  # of the warm-up
ALERT = 6  # 1 while an alert is open
TEACHING = 7  # the number of the teaching whose state the row is in, or 0
CONFIDENCE = 8  # in that state
STANDING = 9  # 1 while there is a standing change
SCORES = 10
