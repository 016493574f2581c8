"""The linear component: a GLM on the covariates, with credibility, monotone effects and trends."""
