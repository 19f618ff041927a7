"""What belongs to a bank besides its items: standards, announced forms and assemblies."""
