from foldwise.estimators.svm import LinearSVC as LinearSVC  # forward
