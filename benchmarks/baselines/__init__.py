"""The methods that trapfold is compared with."""
