"""Lists judged on the future: at each cut, train on the past alone and rank what exists then."""
