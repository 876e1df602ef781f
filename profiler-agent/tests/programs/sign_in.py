"""Has Django serve its own sign-in page to its own test client, without end."""

import django
from django.conf import settings

APPS = ["admin", "auth", "contenttypes", "messages", "sessions"]
settings.configure(
    ALLOWED_HOSTS=["*"],
    INSTALLED_APPS=[f"django.contrib.{name}" for name in APPS],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    ROOT_URLCONF=__name__,
    SECRET_KEY="unused",
    STATIC_URL="/static/",
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
)
django.setup()
urlpatterns = [django.urls.path("", django.contrib.admin.site.urls)]

client = django.utils.module_loading.import_string("django.test.Client")()
assert client.get("/login/").status_code == 200
print("ready", flush=True)
while True:
    client.get("/login/")
