"""Makes an assistant: a pretrained encoder that learns a teacher's answers, and then teaches the student."""
