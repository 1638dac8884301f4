from foldwise.estimators.linear.logistic import LogisticRegressionCV as LogisticRegressionCV  # forward
