"""Our models as RecBole classes, and the descriptions of RecBole's classes and of users'."""
