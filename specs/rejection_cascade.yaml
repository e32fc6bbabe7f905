# The rejection cascade of Viola and Jones, for finding the rarer of two classes. Each stage throws out half of
# the remaining negatives and keeps most of the positives, so that most rows cost only a few stumps.
version: 1
model:
  learner: {learner: stump, updater: gentle, rounds: 200}  # a stage stops growing once it meets its targets
  # A recall nearer to one needs hundreds of held-out positives, or a single odd one sets every threshold.
  updater: {type: viola_jones, recall: 0.95, false_positives: 0.5}
  rounds: 10  # the most stages
