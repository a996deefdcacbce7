"""Do selection and ratings depend on item age?"""
