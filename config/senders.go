package config

// CallerOf is the caller that a sender acts as, which for a named operator is "".
func (c Config) CallerOf(sender string) string {
	if _, named := c.Operators[sender]; named {
		return ""
	}
	return sender
}

// TokenOf is a named operator's token or a caller's, or "".
func (c Config) TokenOf(sender string) Secret {
	if operator, named := c.Operators[sender]; named {
		return operator.Token
	}
	return c.Callers[sender].Token
}
