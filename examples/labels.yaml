instruction: Say what this film review thinks of the film.
labels:
  negative: The reviewer disliked it, on the whole.
  positive: The reviewer liked it, on the whole.
